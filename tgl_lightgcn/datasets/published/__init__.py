"""One module for each data set: ``amazon_book.py`` holds ``AmazonBook``, named "amazon-book"."""
