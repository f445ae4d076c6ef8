# Discrete. Dispatch a building's lifts, as a team of cars.
defaults: [base, _self_]

name: elevator
id: rltrain/Elevator-v0
team: true
