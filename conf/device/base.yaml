name: ???           # auto takes CUDA for images and for layers wider than 512, and else the CPU
threads: null       # for images and wide networks; by default every core
engine: auto        # auto, torch or fused
cuda_graphs: false  # replay each update as a CUDA graph
precision: float32  # or bfloat16, for the matrix products of wide networks on the fused engine
