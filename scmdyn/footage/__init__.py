"""Videos and folders of pictures, for those who track bodies in them and those who draw on them."""
