"""Each module gives one section of a pack. Every column is named, so that no new field gets in unseen."""
