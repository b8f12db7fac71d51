site_name: sdrx
site_description: Sufficient dimension reduction for labelled data at any scale
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [manual.css]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - The idea: index.md
  - Tutorials:
      - A table: table.md
      - A seasonal forecast: forecast.md
      - A large store: store.md
  - How to:
      - Choose a method: choosing.md
      - Hand over data: data.md
      - Take anomalies and lags: steps.md
      - Fill gaps: gaps.md
      - Fit wide data: wide.md
      - Select and bend features: selection.md
      - Allow for side variables: partial.md
      - Fit each group: groups.md
      - Predict: prediction.md
      - Cross-validate: validation.md
      - Test: inference.md
      - Summarise and plot: plots.md
      - Work with large data: clusters.md
      - Use the command line: command-line.md
      - Write a plugin: plugins.md
      - Move from other libraries: moving.md
  - Methods:
      - Overview: methods/index.md
      - Automatic choice: methods/auto.md
      - Linear: methods/linear.md
      - Inverse regression: methods/inverse.md
      - Forward regression: methods/forward.md
      - Kernel methods: methods/kernel.md
      - Distance covariance: methods/dcov.md
      - Principal SVM: methods/psvm.md
      - Location-scale reduction: methods/lsr.md
      - Manifold KDR: methods/mkdr.md
      - Networks: methods/deep.md
      - How the tests work: methods/tests.md
  - Reference:
      - Functions and models: api.md
      - Methods and their options: api-methods.md
      - For plugin authors: api-plugins.md
      - Accuracy: accuracy.md
      - Performance: performance.md
      - The saved format: format.md
      - Architecture: architecture.md
markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true, pygments_lang_class: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            docstring_style: numpy
            docstring_section_style: list
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            line_length: 100
            heading_level: 3
            filters: ["!^_"]
