name: ???           # set it with device=NAME; auto is the CPU, and a GPU is used only if you name it
threads: null       # for images and wide networks; by default every core
engine: auto        # auto, torch or fused
cuda_graphs: false  # replay each update as a CUDA graph
precision: float32  # or bfloat16, for the matrix products of wide networks on the fused engine
