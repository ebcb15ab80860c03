// Prompts for a trained chat model.

/** A trained model may bring sampling settings of its own, under which no two answers would be alike. */
export const GREEDY_OPTIONS = { temperature: 0, repetitionPenalty: 1 };

export const NOTICE =
  "The harbour office opens at seven on weekdays and at nine on Saturdays. Boats longer than twelve metres " +
  "must call ahead on channel nine, and wait outside the breakwater until a berth has been given to them. Fresh " +
  "water is free at every pontoon, but electricity is metered and is paid for on leaving. The fuel dock closes " +
  "one hour before sunset. Rubbish goes in the green bins behind the boat shed, and used oil goes in the steel " +
  "drum beside them. Dogs must be kept on a lead. Visitors who stay for more than three nights get the fourth " +
  "night at half price, and may borrow a bicycle from the office to ride into the village.";

export const CODE = `function summarize(orders) {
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

export const RECIPE =
  "Heat the oven to 180 degrees. Rub the butter into the flour until it looks like breadcrumbs, then stir in the " +
  "sugar and a pinch of salt. Peel six apples, cut them into thick slices and lay them in a shallow dish with two " +
  "spoons of water. Scatter the mixture over the fruit without pressing it down. Bake for forty minutes, until the " +
  "top is golden and the juice bubbles at the edges. Leave it to stand for ten minutes, and serve it with custard.";

const QUERY = `SELECT customers.name, COUNT(invoices.id) AS invoice_count, SUM(invoices.amount) AS owed
FROM customers
JOIN invoices ON invoices.customer_id = customers.id
WHERE invoices.paid_at IS NULL AND invoices.due_at < CURRENT_DATE
GROUP BY customers.name
HAVING SUM(invoices.amount) > 500
ORDER BY owed DESC
LIMIT 20;`;

/** Their answers should mostly repeat their input. */
export const REPEATING_TASKS = {
  "Edit prose": `${NOTICE}\n\nRepeat the text above word for word, but change "green" to "blue".`,
  "Edit code": `Rename the variable total to revenue in this code, and give the whole function.\n\n${CODE}`,
  Extract: `${NOTICE}\n\nCopy out the sentences of the text above that state rules, exactly as they are written.`,
  // No setting was chosen on these, nor on the last two of the free ones.
  "Edit a recipe": `${RECIPE}\n\nWrite out the recipe above again, with pears in place of apples.`,
  "Edit a query": `Change the limit to 50 in this SQL query, and give the whole query.\n\n${QUERY}`,
  "Extract steps": `${RECIPE}\n\nCopy the sentences of the text above into a numbered list, word for word.`,
};

export const FREE_TASKS = {
  Story: "Write a long story about a lighthouse keeper.",
  Explanation: "Explain why the sky is blue and why sunsets are red.",
  Advice: "What should I think about before adopting a dog?",
  History: "Why did the Roman Empire fall?",
  Letter: "Write a letter to a friend about moving to a new town.",
};
