# Part of compose.yaml, which reads this file's paths from the directory that the command runs in.
services:
  fwfm:
    volumes:
      - ${MODELS:-no-models}:/models:ro

volumes:
  no-models:
