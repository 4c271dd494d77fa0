"""The compiled steps. Numba specializes each for the types that a plan passes to it."""
