// Lunr stems and ranks. This file adds users' words, and decides whether a page is a match at all.

// Each word counts as the first of its line, in a query and in a page alike.
const SYNONYMS = `
  slow slower slowly slowdown sluggish crawl forever bottleneck
  wrong incorrect inaccurate imprecise garbage nonsense
  differ mismatch inconsistent diverge drift disagree
  same identical duplicate repeat
  large huge big giant enormous massive gigabytes
  leak grow increase climb creep fill
  memory ram vram rss
  peak spike
  gradient grad
  gpu cuda
  eval evaluation inference validation
  backward backprop backpropagation
  crash abort
  mean average
  random rng randomness
  autocast amp
  ddp distributeddataparallel
  rank replica
  weight parameter param
  update learn converge
  resume restore reload
  neighbor neighbour
  output result
  file disk`;
const PHRASES = [
  [/\b(oom|outofmemoryerror|out.of.memory)\b/g, "oom memory"],
  [/\b(segfaults?|sigsegv)\b/g, "segmentation fault"],
  [/\bmixed.precision\b/g, "autocast"],
  [/\b(each|every|per|across|between) gpus?\b/g, "rank"],
  [/\brandom(?=( loss)? (value|result|output))/g, "garbage"],
  [/\blr\b/g, "learning rate"],
  [/\bcuda:[1-9]\d*/g, "second gpu"],
  [/(?<![\w.:])0(?!\w|\.\d)/g, "zero"],
  [/n['’]t\b/g, " not"],
];
// Lunr's stop words leave these, which tell no bug from another.
const FILLER = new Set(`torch pytorch nn functional python error runtimeerror bug problem issue very much more
  keep keeps give gives become becomes take takes show shows use uses used using being up during each under
  between itself`.split(/\s+/));

const stems = Object.create(null);
const stem = (word) => (stems[word] ??= lunr.stemmer(new lunr.Token(word)).toString());
const CANONICAL = new Map(SYNONYMS.trim().split("\n").flatMap((line) => {
  const alike = line.trim().split(" ").map(stem);
  return alike.map((term) => [term, alike[0]]);
}));

// Folders, line numbers and sizes differ between two reports of one error, so they are left out.
function words(text) {
  const plain = text.toLowerCase().replace(/[\\/][\w.+-]*(?=[\\/])/g, "");
  return (plain.match(/[\p{L}\d]+/gu) ?? []).filter((word) => !/^\d{1,4}$/.test(word));
}

function terms(text) {
  const plain = PHRASES.reduce((so, [phrase, meaning]) => so.replace(phrase, meaning), text.toLowerCase());
  const kept = words(plain).filter((word) => word.length > 1 && !FILLER.has(word) && lunr.stopWordFilter(word));
  return kept.map(stem).map((term) => CANONICAL.get(term) ?? term);
}

// `torch.tensor` and `torch.where` are names, though their words are in every page.
const names = (text) => [...text.matchAll(/\b(?:torch|F|nn)\.(?:\w+\.)*(\w+)/g)].map((found) => `.${found[1].toLowerCase()}`);
const camelParts = (text) => (text.match(/\b\w*[a-z][A-Z]\w*/g) ?? []).join(" ").replace(/([a-z])([A-Z])/g, "$1 $2");
const indexed = (text) => [...terms(text), ...terms(camelParts(text)), ...names(text)];

const ERROR = /^.*?\b(?:\w*(?:Error|Exception|Warning)|SIG[A-Z]+):\s/m;
const ERROR_WORDING = /\bExpected\b|\b(?:but (?:got|found)|must|failed)\b|error:/; // for one pasted without its type
const FRAME = /^\s*(?:File |Cell In).*/gm;
const MESSAGE_WORDS = { least: 3, most: 8 }; // fewer occur by chance, and later ones vary
const PROMINENT = ["title", "keywords", "summary"];
const LEAST_SHARE = 0.55; // of a query's terms, by rarity, that a page's title, keywords and summary must have

class Search {
  constructor(entries) {
    this.entries = entries;
    this.index = lunr(function () {
      this.pipeline.reset(); // `terms` has applied Lunr's stemmer and stop words
      this.searchPipeline.reset();
      for (const [field, boost] of Object.entries({ title: 3, keywords: 3, summary: 2, text: 1 })) {
        this.field(field, { boost, extractor: (entry) => indexed([entry[field]].flat().join("\n")) });
      }
      entries.forEach((entry, id) => this.add({ ...entry, id }));
    });
  }

  // The matches, best first, each as its entry and the words that matched.
  find(query) {
    const quoted = this.quoting(query);
    if (!ERROR.test(query) && !query.includes("most recent call last")) {
      const described = this.describing(query);
      return described.length ? described : quoted;
    }
    // Many bugs share an error, so the operator in the innermost frame tells them apart.
    const [innermost] = query.split(FRAME).pop().split(ERROR);
    const named = this.ranked(innermost, ["keywords"]).map(({ entry }) => entry);
    const place = ({ entry }) => (named.includes(entry) ? named.indexOf(entry) : named.length);
    // A finding's message can be an everyday one. Only in a backward pass is its operator not named.
    const fits = ({ entry }) => entry.group !== "findings" || named.includes(entry) || /backward/.test(query);
    return quoted.filter(fits).sort((a, b) => place(a) - place(b));
  }

  ranked(text, fields) {
    const asked = new Set([...terms(text), ...names(text)]);
    const results = asked.size ? this.index.query((query) => query.term([...asked], fields && { fields })) : [];
    return results.map(({ ref, score, matchData }) => ({ entry: this.entries[ref], score, found: matchData.metadata }));
  }

  // The pages with a message that the query has word for word.
  quoting(query) {
    const pasted = ` ${words(query).join(" ")} `;
    const isQuoted = (keyword) => {
      const start = words(keyword.replace(ERROR, "")).slice(0, MESSAGE_WORDS.most);
      return keyword.includes(" ") && start.length >= MESSAGE_WORDS.least && pasted.includes(` ${start.join(" ")} `);
    };
    return this.ranked(query).map(({ entry }) => ({ entry, why: entry.keywords.find(isQuoted) })).filter(({ why }) => why);
  }

  // The pages that are about most of the query's words, or have them all in one paragraph.
  describing(typed) {
    const query = this.completed(typed);
    const asked = [...new Set(terms(query).length ? terms(query) : names(query))];
    const matches = this.ranked(query).flatMap(({ entry, score, found }) => {
      const prominent = asked.filter((term) => PROMINENT.some((field) => found[term]?.[field]));
      const share = this.rarity(prominent) / this.rarity(asked);
      if (share >= (ERROR_WORDING.test(query) ? 1 : LEAST_SHARE)) return [{ entry, score: score * share }];
      if (!asked.every((term) => found[term])) return [];
      entry.paragraphs ??= entry.text.map((text) => new Set(indexed(text)));
      const why = entry.text[entry.paragraphs.findIndex((has) => asked.every((term) => has.has(term)))];
      return why ? [{ entry, score: score * Math.max(share, LEAST_SHARE / 2), why }] : [];
    });
    matches.sort((a, b) => b.score - a.score);
    return matches.filter(({ score }) => score >= matches[0].score / 3);
  }

  // Rare terms count for more, and one that no page has counts most.
  rarity(some) {
    const pagesWith = (term) => this.index.query((query) => query.term(term, { fields: PROMINENT })).length;
    return some.reduce((sum, term) => sum + Math.log(1 + this.entries.length / (1 + pagesWith(term))), 0);
  }

  // A single word may be half typed.
  completed(query) {
    const [term] = terms(query);
    if (!/^\w{3,}$/.test(query) || !term || this.index.invertedIndex[term]) return query;
    const known = this.entries.flatMap((entry) => words([entry.title, ...entry.keywords].join(" ")));
    return known.find((word) => word.startsWith(query.toLowerCase())) ?? query;
  }
}
