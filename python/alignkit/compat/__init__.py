"""Drop-in replacements: each module keeps the signatures and conventions of the library that it is named after."""
