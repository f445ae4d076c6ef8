defaults: [base, _self_]

name: mps
