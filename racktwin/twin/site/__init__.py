"""What a user describes: the site file, the hardware catalogue, and the layout and sizes that follow from them."""
