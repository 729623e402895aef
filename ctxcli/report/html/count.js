keepDrawn(() => {
  const conversation = data.conversations[chosen("conversation")];
  const costs = conversation.costs.map(({ model, values }, index) => line(model, values, PALETTE[index % PALETTE.length]));
  return [drawRoles(conversation.roles, conversation.window, "window"), drawCosts(costs)];
});
