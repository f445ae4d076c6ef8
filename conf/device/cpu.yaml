defaults: [base, _self_]

name: cpu
