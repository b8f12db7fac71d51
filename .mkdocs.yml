site_name: sdrx
site_description: Sufficient dimension reduction for labelled data at any scale
site_dir: build/site
theme: readthedocs
nav:
  - Start: index.md
  - Choosing a method: choosing.md
  - Methods:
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
  - Data and labels: data.md
  - Wide data and regularisation: wide.md
  - Selecting and bending features: selection.md
  - Side variables: partial.md
  - One fit for each group: groups.md
  - Inference: inference.md
  - Prediction: prediction.md
  - Cross-validation: validation.md
  - Plots: plots.md
  - Clusters: clusters.md
  - Command line: command-line.md
  - Writing a plugin: plugins.md
  - The saved format: format.md
  - Moving from other libraries: moving.md
  - Architecture: architecture.md
  - Performance: performance.md
  - API reference: api.md
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_source: false
            heading_level: 3
