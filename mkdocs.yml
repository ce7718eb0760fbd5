site_name: Lanework
site_description: Write a GPU kernel once in Python, and get the same bits on every device.
# Links then also work when the built pages are opened as files.
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

nav:
  - Home: index.md
  - Guide:
      - guide/tutorial.md
      - guide/gpu.md
      - guide/synchronisation.md
      - guide/sum.md
      - guide/matmul.md
      - guide/from-cuda.md
      - guide/from-numba.md
  - Kernels and devices:
      - kernels.md
      - math.md
      - arrays.md
      - streams.md
      - opencl.md
      - simulator.md
      - tools.md
  - Library:
      - primitives.md
      - scans.md
      - sorting.md
      - hashing.md
      - linalg.md
      - fourier.md
      - wavelets.md
  - Sparse:
      - sparse/index.md
      - sparse/solving.md
      - sparse/krylov.md
      - sparse/preconditioners.md
      - sparse/multigrid.md
      - sparse/formats.md
      - sparse/dense.md
      - sparse/model.md
      - sparse/graphs.md
      - sparse/files.md
  - commands.md
  - reference.md
  - performance.md
  - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [tools/unlink_sources.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
