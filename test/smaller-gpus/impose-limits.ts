// Makes the GPU report a profile's limits. The built-in kernels plan for what it reports, and opt in to no more
// shared memory than that, so the driver refuses any launch that the smaller GPU could not take.
import { inject } from "vitest";
import { native } from "../../lib/runtime/native/binding.js";

const { deviceFacts } = native();
native().deviceFacts = (device) => {
  const facts = { ...deviceFacts(device) };
  for (const [name, limit] of Object.entries(inject("limits"))) facts[name] = Math.min(facts[name], limit);
  return facts;
};
