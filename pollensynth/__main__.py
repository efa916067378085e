"""`python -m pollensynth`, which is how torchrun starts it."""

from pollensynth.cli.app import main

if __name__ == "__main__":
    main()
