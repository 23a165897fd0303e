"""The aligner's choices, which the command line must know even where the aligner's packages are not installed."""

# English, small enough for a CPU, and under the Apache licence.
DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
SUFFIXES = {"json": ".json", "textgrid": ".TextGrid", "ctm": ".ctm", "srt": ".srt", "vtt": ".vtt"}
LEVELS = ("token", "word", "line", "sentence")
