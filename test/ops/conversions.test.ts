import { differential, EXACT, FLOATS, INTEGERS, times, VIEWS } from "./differential/index.js";

differential("Tensor.to", {
  "converts views between dtypes": (random) =>
    times(60, () => {
      // PyTorch rounds float64 to the 16-bit floats in two steps, and Tensor in one.
      const dtype = random.pick([...FLOATS, ...INTEGERS, "bool" as const].filter((it) => it !== "float64"));
      const to = random.pick(FLOATS);
      const shape = random.shape(random.int(0, 4), [0, 1, 2, 3, 8, 17]);
      return {
        inputs: { x: { shape, dtype, view: random.pick(VIEWS), specials: 0.1 } },
        torch: `x.to(torch.${to})`,
        run: ({ x }) => x.to(to),
        ...EXACT,
      };
    }),
});
