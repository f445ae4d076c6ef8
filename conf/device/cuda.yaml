defaults: [base, _self_]

name: cuda
