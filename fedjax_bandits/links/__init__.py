"""Links that lose, delay, round or falsify messages. `Networked` puts them under an algorithm."""

from fedjax_bandits.links.chains import chain
from fedjax_bandits.links.distortions import Lying, Noisy, Quantized
from fedjax_bandits.links.outages import Delayed, Lossy, Offline, Recorded

__all__ = ["Delayed", "Lossy", "Lying", "Noisy", "Offline", "Quantized", "Recorded", "chain"]
