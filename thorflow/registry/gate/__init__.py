"""Whether a candidate has been shown to be as good as the champion."""
