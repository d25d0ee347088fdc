"""From upstream data to a payload: redacting, shaping, summarising and cutting. No I/O."""
