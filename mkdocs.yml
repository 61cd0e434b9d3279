site_name: mechtest
site_description: Test an observational study for hidden confounding

hooks: [docs/hooks.py]
watch: [README.md, mechtest, vignettes]
use_directory_urls: false

nav:
  - Home: README.md
  - Which test to use: docs/index.md
  - Vignettes:
      - Quickstart: vignettes/quickstart.md
      - From statsmodels to the paper: vignettes/cohort.md
      - One passes, one fails: vignettes/schools.md
      - Survey weights: vignettes/survey.md
      - Sites that keep their rows: vignettes/sites.md
      - Against a trial: vignettes/trial.md
  - Manual:
      - Inputs: docs/inputs.md
      - Reading a result: docs/interpretation.md
      - Method: docs/method.md
      - Other tests: docs/other-tests.md
      - Trials: docs/trial.md
      - Federated studies: docs/federated.md
      - Large data: docs/scale.md
  - Evidence:
      - Validity: docs/validity.md
      - Replication: docs/replication.md
      - Speed: docs/speed.md
  - Reference:
      - API: docs/api.md
      - Contributing: CONTRIBUTING.md
      - Changes: CHANGELOG.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another host.
  navigation_depth: 2
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "!^model_", "!^of$"]
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
