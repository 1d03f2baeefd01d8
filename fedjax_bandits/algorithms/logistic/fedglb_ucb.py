"""FedGLB-UCB (Li and Wang 2022)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from fedjax_bandits import kernels
from fedjax_bandits._jax.linalg import inner
from fedjax_bandits._jax.masking import select
from fedjax_bandits._jax.stacks import put, take
from fedjax_bandits.algorithms.logistic import clicks
from fedjax_bandits.algorithms.optimist import Optimist, check_threshold, is_urgent
from fedjax_bandits.components import component
from fedjax_bandits.interfaces import SERVER, Moment, Offer, Post, Problem, Pull, Shortcut
from fedjax_bandits.interfaces.left_out import Rewards
from fedjax_bandits.kernels import History, OnlineLogistic
from fedjax_bandits.kernels.logistic import BLOCK
from fedjax_bandits.network.federated import Federated

_UNSOLVED = (
    "failed, since a sync's descent diverged; scale the features to length 1 or less, and let no "
    "link alter the gradients much"
)
_TOO_MANY_PULLS = "failed, since an agent made more pulls than there are rounds"


class Agent(NamedTuple):
    learner: OnlineLogistic  # A, b and w
    pulls: Int[Array, ""]  # n, since the last sync
    gain: Float[Array, ""]  # ln det A - ln det(A - S)
    unsent: Float[Array, "dim dim"]  # S
    history: History  # all its pulls, once `_filed` has been called
    recent: History  # the last block of those, kept apart so that a pull does not copy them all
    synced_round: Int[Array, ""]
    saw_no_click: Bool[Array, ""]


class Gradient(NamedTuple):
    """The gradient of the loss on some pulls, without the ridge."""

    total: Float[Array, " dim"]
    pulls: Int[Array, ""]


class Server(NamedTuple):
    gram: Float[Array, "dim dim"]  # G
    pulls: Float[Array, ""]  # m
    theta: Float[Array, " dim"]
    heard: Gradient  # the sum of the answers to its last question
    diverged: Bool[Array, ""]


class Upload(NamedTuple):
    gram: Float[Array, "dim dim"]
    pulls: Float[Array, ""]  # a float, since the paper counts it as a scalar


class Download(NamedTuple):
    round: Int[Array, ""]
    gram: Float[Array, "dim dim"]
    theta: Float[Array, " dim"]
    learner: Shortcut


class _Descent(NamedTuple):
    plain: Float[Array, " dim"]  # the last step's end, without momentum
    weights: Float[Array, "2"]  # of Nesterov's sequence, one step late
    gradients: Int[Array, ""]  # so far
    first_slope: Float[Array, ""]  # the squared length of the first


@component
class FedGLBUCB(Optimist, Federated):
    """Agents that learn clicks online, and now and then fit one logistic model together.

    From Li and Wang (2022), "Communication Efficient Federated Learning for Generalized Linear
    Bandits". When an agent is active:

    1. It takes the steps of `GLOC`, on its own A, b and w.
    2. With n pulls since its last sync, whose x x' sum to S, it calls for a sync if
       n ln(det A / det(A - S)) > threshold.
    3. All N agents upload S and n. The server adds the S to its G.
    4. The server descends the loss of `UCBGLM` on all m pulls so far, from its last theta. For each
       gradient it sends theta to all agents, and gets their parts back. It stops when the mean
       gradient is shorter than sqrt(2 lambda / m^3), or after 2 m gradients.
    5. Every agent sets A = (lambda / c) I + G, b = G theta and w = theta.

    The descent has the step and momentum of the authors' code, since they set the traffic. They
    suit features of length about 1, and a descent that diverges fails the run. Every agent has room
    for a pull in each round, so memory grows with the agents times the rounds.

    The call for a sync is reliable and free. Over links, a step cannot wait for a gradient: the
    server steps on those that it heard, scaled by their pulls. Without any, it does not answer.
    A lost upload is not sent again, so G lacks its pulls for good.

    Args:
        threshold: By default P / (N^2 d ln P), for P pulls in all. Infinity never syncs.
        theta_norm: A bound on the length of the true parameter.
        slope: c. By default the link's slope at `theta_norm`.
        beta: The confidence radius: a number, or an Optax schedule of the rounds already played.
            By default it is 1, and an environment whose means pass 1 is refused.
        ridge: The regulariser, lambda.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Clicks(fb.envs.UniformBox(dim=2, arms=3))
    >>> algorithms = fb.sweep(fb.FedGLBUCB(), threshold=[1, float("inf")])
    >>> result = fb.simulate(algorithms, env, fb.arrivals.Uniform(2), rounds=600, seeds=2)
    >>> (fb.summary(result)["messages"] > 0).tolist()
    [True, False]
    """

    threshold: float | None = None
    theta_norm: float = 1.0
    slope: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_threshold(self.threshold)
        clicks.check_ball(self.theta_norm, self.slope)

    def start(self, problem: Problem, key: PRNGKeyArray) -> tuple[Agent, Server]:
        (gram, theta, none), zero, no = (
            kernels.empty_sums(problem.dim),
            jnp.zeros(()),
            jnp.bool_(False),
        )
        history, recent = (kernels.empty_history(n, problem.dim) for n in (problem.rounds, 0))
        agent = Agent(self._synced(gram, theta), none, zero, gram, history, recent, none, no)
        return agent, Server(gram, zero, theta, Gradient(theta, none), no)

    def choose(self, problem: Problem, agent: Agent, offer: Offer) -> Array:
        return self._pick(agent.learner.model, offer)

    def observe(self, problem: Problem, agent: Agent, pull: Pull) -> tuple[Agent, Array]:
        """Steps 1 and 2."""
        learner, gain = kernels.online_newton_step(
            agent.learner, pull.features, pull.reward, self._slope, self.theta_norm, pull.active
        )
        agent = agent._replace(
            learner=learner,
            pulls=agent.pulls + pull.active,
            gain=agent.gain + gain,
            unsent=agent.unsent + jnp.outer(pull.features, pull.features),
            history=agent.history._replace(pulls=agent.history.pulls + pull.active),
            recent=kernels.add_to_history(agent.recent, pull.features, pull.reward, pull.active),
            saw_no_click=agent.saw_no_click | clicks.is_out_of_range(pull),
        )
        return agent, self._calls(problem, agent) | (agent.recent.pulls == BLOCK)

    def confirm(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Array]:
        return _filed(agent), self._calls(problem, agent)

    def send(self, problem: Problem, agent: Agent, now: Moment) -> tuple[Agent, Post]:
        return agent, Post("serve", None, SERVER, free=True)

    def serve(
        self, problem: Problem, server: Server, _: None, now: Moment
    ) -> tuple[Server, list[Post]]:
        """Steps 3, 4 and 5, one after the other."""
        first = _Descent(server.theta, jnp.arange(2.0), jnp.int32(0), jnp.zeros(()))
        return server, [
            Post("upload", None, True, wait=False, free=True),
            Post("ask", first, SERVER),
            Post("answer", None, SERVER),
        ]

    def upload(self, problem: Problem, agent: Agent, _: None, now: Moment) -> tuple[Agent, Post]:
        upload = Upload(agent.unsent, agent.pulls.astype(float))
        cleared = _filed(agent)._replace(pulls=0, gain=0.0, unsent=0.0)  # type: ignore[arg-type]
        return cleared, Post("add_upload", upload, SERVER)

    def add_upload(self, problem: Problem, server: Server, upload: Upload, now: Moment) -> Server:
        return server._replace(gram=server.gram + upload.gram, pulls=server.pulls + upload.pulls)

    def ask(
        self, problem: Problem, server: Server, descent: _Descent, now: Moment
    ) -> tuple[Server, list[Post]]:
        posts = [Post("gradient", server.theta, True, wait=False), Post("descend", descent, SERVER)]
        return server._replace(heard=jax.tree.map(jnp.zeros_like, server.heard)), posts

    def gradient(
        self, problem: Problem, agent: Agent, theta: Array, now: Moment
    ) -> tuple[Agent, Post]:
        own = Gradient(kernels.logistic_gradient(agent.history, theta, 0.0), agent.history.pulls)
        return agent, Post("add_gradient", own, SERVER, wait=False)

    def add_gradient(self, problem: Problem, server: Server, own: Gradient, now: Moment) -> Server:
        return server._replace(heard=jax.tree.map(jnp.add, server.heard, own))

    def descend(
        self, problem: Problem, server: Server, descent: _Descent, now: Moment
    ) -> tuple[Server, Post]:
        """Take one step of Nesterov's method, unless the gradient is short enough."""
        heard = jnp.maximum(server.heard.pulls, 1).astype(float)
        pulls = jnp.maximum(server.pulls, heard)
        gradient = server.heard.total / heard + self.ridge * server.theta / pulls
        slope, (older, newer) = inner(gradient, gradient), descent.weights
        is_steep = (slope > 2 * self.ridge / pulls**3) & (server.heard.pulls > 0)

        plain = server.theta - 0.1 / (0.25 + self.ridge / pulls) * gradient
        momentum = (1 - older) / newer
        theta = jnp.where(is_steep, (1 - momentum) * plain + momentum * descent.plain, server.theta)
        weights = jnp.stack([newer, (1 + jnp.sqrt(1 + 4 * older**2)) / 2])
        first_slope = jnp.where(descent.gradients == 0, slope, descent.first_slope)
        descent = _Descent(plain, weights, descent.gradients + 1, first_slope)

        goes_on = is_steep & (descent.gradients < 2 * pulls)
        diverged = server.diverged | (~goes_on & ~(slope <= first_slope))
        return server._replace(theta=theta, diverged=diverged), Post(
            "ask", descent, SERVER, goes_on
        )

    def answer(self, problem: Problem, server: Server, _: None, now: Moment) -> tuple[Server, Post]:
        learner = Shortcut(self._synced(server.gram, server.theta))
        download = Download(now.round, server.gram, server.theta, learner)
        return server, Post("receive", download, True, when=server.heard.pulls > 0)

    def receive(self, problem: Problem, agent: Agent, download: Download, now: Moment) -> Agent:
        synced = download.learner.or_else(lambda: self._synced(download.gram, download.theta))
        is_newer = download.round >= agent.synced_round  # a slow download may have been overtaken
        return agent._replace(
            learner=select(is_newer, synced, agent.learner),
            synced_round=jnp.maximum(agent.synced_round, download.round),
        )

    def _calls(self, problem: Problem, agent: Agent) -> Array:
        return is_urgent(agent.pulls, agent.gain, self._threshold(problem))

    def _synced(self, gram: Array, theta: Array) -> OnlineLogistic:
        return kernels.online_logistic(gram, theta, self.ridge / self._slope)

    def _threshold(self, problem: Problem) -> ArrayLike:
        if self.threshold is not None:
            return self.threshold
        pulls = problem.rounds * problem.width
        return pulls / (problem.agents**2 * problem.dim * jnp.log(max(pulls, 2.0)))

    @property
    def _slope(self) -> ArrayLike:
        return clicks.least_slope(self.theta_norm, self.slope)

    # Checks and diagnostics.

    def _left_out(self, rewards: Rewards) -> dict[str, Any]:
        return clicks.radius_for_clicks(self, rewards)

    def acting_estimates(self, problem: Problem, state: Any) -> Array:
        return state.agents.learner.model.estimate

    def rounding_risk(self, problem: Problem, state: Any) -> Array:
        agents = state.agents
        risk = kernels.update_risk(agents.learner.model, self.ridge / self._slope)
        is_sound = jnp.isfinite(agents.learner.weights).all() & ~state.server.diverged
        return jnp.where(is_sound & ~_has_overflowed(agents.history), risk, jnp.nan)

    def warnings_for(self, problem: Problem, state: Any) -> dict[str, ArrayLike]:
        return {
            clicks.OUT_OF_RANGE: state.agents.saw_no_click.any(),
            _UNSOLVED: state.server.diverged,
            _TOO_MANY_PULLS: _has_overflowed(state.agents.history),
        }


def _filed(agent: Agent) -> Agent:
    """Copy the recent pulls into their block of the history. Begin a new block if that is full."""
    history, recent = agent.history, agent.recent
    blocks = put(history[:2], (history.pulls - recent.pulls) // BLOCK, take(recent[:2], 0))
    recent = jax.tree.map(lambda leaf: jnp.where(recent.pulls == BLOCK, 0, leaf), recent)
    return agent._replace(history=History(*blocks, *history[2:]), recent=recent)


def _has_overflowed(histories: History) -> Array:
    return jnp.max(histories.pulls) >= histories.rewards[0].size
