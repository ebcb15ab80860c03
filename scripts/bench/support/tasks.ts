// Prompts for a trained chat model.

const NOTICE =
  "The harbour office opens at seven on weekdays and at nine on Saturdays. Boats longer than twelve metres " +
  "must call ahead on channel nine, and wait outside the breakwater until a berth has been given to them. Fresh " +
  "water is free at every pontoon, but electricity is metered and is paid for on leaving. The fuel dock closes " +
  "one hour before sunset. Rubbish goes in the green bins behind the boat shed, and used oil goes in the steel " +
  "drum beside them. Dogs must be kept on a lead. Visitors who stay for more than three nights get the fourth " +
  "night at half price, and may borrow a bicycle from the office to ride into the village.";

const CODE = `function summarize(orders) {
  let total = 0;
  let largest = null;
  const byCountry = new Map();
  for (const order of orders) {
    if (order.cancelled) continue;
    const price = order.quantity * order.unitPrice - order.discount;
    total += price;
    if (largest === null || price > largest.price) largest = { id: order.id, price };
    byCountry.set(order.country, (byCountry.get(order.country) ?? 0) + price);
  }
  return { total, largest, countries: [...byCountry.keys()].sort() };
}`;

/** Their answers should mostly repeat their input. */
export const REPEATING_TASKS = {
  "Edit prose": `${NOTICE}\n\nRepeat the text above word for word, but change "green" to "blue".`,
  "Edit code": `Rename the variable total to revenue in this code, and give the whole function.\n\n${CODE}`,
  Extract: `${NOTICE}\n\nCopy out the sentences of the text above that state rules, exactly as they are written.`,
};

export const FREE_TASKS = {
  Story: "Write a long story about a lighthouse keeper.",
  Explanation: "Explain why the sky is blue and why sunsets are red.",
  Advice: "What should I think about before adopting a dog?",
};
