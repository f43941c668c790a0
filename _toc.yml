format: jb-book
root: index
parts:
  - caption: The papers, run again
    chapters:
      - file: chapters/regularizers
      - file: chapters/architectures
      - file: chapters/shift
      - file: chapters/ood
      - file: chapters/ablations
      - file: chapters/fdl
      - file: chapters/protocol
      - file: chapters/why
      - file: book/related
      - file: chapters/discussion
  - caption: Appendices
    chapters:
      - file: book/rule
      - file: chapters/tables
      - file: book/errata
  - caption: Manual
    chapters:
      - file: book/howto
      - file: book/regularizer
      - file: book/methods
      - file: book/commands
      - file: book/decisions
      - file: book/data
      - file: book/running
      - file: book/records
      - file: book/speed
      - file: book/gpu
      - file: book/api
      - file: book/developing
      - file: book/references
