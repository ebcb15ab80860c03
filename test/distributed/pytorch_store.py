"""Serves PyTorch's store to one other client. It answers the key "question", and leaves once it reads "done"."""
import sys

from torch.distributed import TCPStore

store = TCPStore("127.0.0.1", int(sys.argv[1]), 2, is_master=True)
store.set("answer", store.get("question")[::-1])
store.get("done")
print(store.check(["question"]))
