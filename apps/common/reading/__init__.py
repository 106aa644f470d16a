"""What every importer of text files needs: their encoding, their separator and their headings."""
