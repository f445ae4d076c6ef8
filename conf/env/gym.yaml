# Any env, by env.id. env=ID is short for this.
defaults: [base, _self_]
