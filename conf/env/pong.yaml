# Discrete, from pixels. Atari's Pong (atari extra).
defaults: [atari, _self_]

name: pong
game: pong
