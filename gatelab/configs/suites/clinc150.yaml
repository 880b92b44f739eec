description: Queries to an assistant in ten domains, with out-of-scope queries as unknown data
split: publisher
encoder: ngrams
experts:
  banking: {dataset: clinc150, rows: banking}
  credit_cards: {dataset: clinc150, rows: credit_cards}
  kitchen_and_dining: {dataset: clinc150, rows: kitchen_and_dining}
  home: {dataset: clinc150, rows: home}
  auto_and_commute: {dataset: clinc150, rows: auto_and_commute}
  travel: {dataset: clinc150, rows: travel}
  utility: {dataset: clinc150, rows: utility}
  work: {dataset: clinc150, rows: work}
  small_talk: {dataset: clinc150, rows: small_talk}
  meta: {dataset: clinc150, rows: meta}
unknown: {dataset: clinc150, rows: out_of_scope}
