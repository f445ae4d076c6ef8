# Discrete. Hit or stick.
defaults: [base, _self_]

name: blackjack
id: Blackjack-v1
