"""One observer for each library whose objects saferes counts without owning them."""
