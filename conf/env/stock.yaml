# Many-part. Reorder five products with lead times, into one storeroom.
defaults: [base, _self_]

name: stock
id: rltrain/Stock-v0
