// Makes the GPU report a profile's limits. The built-in kernels plan for what it reports, and opt in to no more
// shared memory than that, so the driver refuses any launch that the smaller GPU could not take.
import { inject } from "vitest";
import { ATTRIBUTES } from "../../lib/cuda/device.js";
import { native } from "../../lib/native/binding.js";

const limits = new Map(Object.entries(inject("limits")).map(([name, value]) => [ATTRIBUTES[name], value]));
const { deviceAttribute } = native();
native().deviceAttribute = (device, attribute) =>
  Math.min(deviceAttribute(device, attribute), limits.get(attribute) ?? Infinity);
