"""A scene's rates and forces as one function, which every stepper calls as machine code."""
