defaults: [base, _self_]

name: auto
