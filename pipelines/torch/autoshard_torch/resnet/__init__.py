"""autoshard-resnet trains ResNets with compressed gradients. See autoshard-resnet(7).

command parses the options, initializes the process group (distributed) and runs the loop in
training. That takes its network from models, its defaults from recipes and its data from images,
and writes through logger and checkpoints.
"""
