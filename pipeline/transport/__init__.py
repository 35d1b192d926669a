"""How headers and pixels travel between the processes of one machine."""
