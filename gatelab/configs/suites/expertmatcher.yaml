description: ExpertMatcher's datasets of images, sensors and text; too easy to rank gates
split: resplit
encoder: pixels
experts:
  mnist: {dataset: mnist, rows: test}
  stl10: {dataset: stl10}
  har: {dataset: har}
  reuters: {dataset: reuters}
  nlos: {dataset: nlos, optional: true}
  retinopathy:
    dataset: retinopathy
    optional: true
    merge:
      none: [No_DR]
      mild_or_moderate: [Mild, Moderate]
      severe_or_proliferative: [Severe, Proliferate_DR]
notes:
  - The paper does not say which 3,540 retinas it used, so any copy differs from its own.
