// This runs in the picker's page, and gives one letter for each question on each route.
async () => {
  const values = (name) => [...form.elements[name].options].map((option) => option.value);
  const slug = (name) => [...form.elements.producer.options].find((o) => o.value === name).dataset.slug;
  const questions = values("dtype").flatMap((dtype) =>
    values("layout").flatMap((layout) => [{ dtype, layout }, { dtype, layout, "read-only": "yes" }]));
  const given = [];
  for (const [producer, consumer] of known.pairs) {
    const answers = await new Promise((resolve) => {
      receiveAnswers = (_, __, found) => resolve(found);
      document.head.append(element("script", { src: `pairs/${slug(producer)}/${slug(consumer)}/answers.js` }));
    });
    for (const { device, protocol, releases, routes } of answers.versionPairs) {
      for (const route of routes) {
        const letters = questions.map((question) => {
          const judged = judge(answers, route, question);
          const letter = String.fromCharCode(97 + rank(judged.word));
          return wordsFor(judged).startsWith("Yes") ? letter.toUpperCase() : letter;
        });
        given.push([producer, consumer, device, protocol, releases, route.name, letters.join("")]);
      }
    }
  }
  return [questions.map((each) => Object.values(each).join(" ")), given];
}
