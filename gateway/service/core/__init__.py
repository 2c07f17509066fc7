"""All that a release or an effect rests on."""
