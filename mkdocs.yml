site_name: fedjax_bandits
site_dir: site
use_directory_urls: false  # so that the pages open from disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false  # it would come from the internet
extra_css: [site.css]

# docs/reference.py makes index.md and the pages under reference/.
hooks: [docs/reference.py]
nav:
  - Start: index.md
  - Manual:
      - simulating.md
      - algorithms.md
      - choosing.md
      - networks.md
      - beyond-linear.md
      - nonlinear.md
      - best-arm.md
      - results.md
      - figures.md
      - studies.md
      - own-loop.md
      - data.md
      - logs.md
      - tables.md
      - public-data.md
      - experiments.md
      - clusters.md
      - extending.md
      - exchanges.md
      - gossip.md
      - kernels.md
      - performance.md
      - precision.md
      - architecture.md
  - Findings:
      - papers.md
      - fedlinucb.md
      - batch-elimination.md
      - network-study.md
      - graph-study.md
  - Reference:
      - reference/functions.md
      - reference/algorithms.md
      - reference/envs.md
      - reference/arrivals.md
      - reference/links.md
      - reference/graphs.md
      - reference/classes.md
      - reference/kernels.md
      - reference/bounds.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            extensions: ["docs/reference.py:Entries"]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
