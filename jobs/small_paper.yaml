# The studies of full_paper.yaml, small enough for two CPU cores: SmolVLM-256M on drawn scenes, with reduced grids.
# No SAE is published for its backbone. If you have trained some, remove the marks from the lines that start with "##".
name: small_paper

models:
  smolvlm:
    path: HuggingFaceTB/SmolVLM-256M-Instruct
    backbone: HuggingFaceTB/SmolLM2-135M-Instruct
    processor: {do_image_splitting: false}
    layers: [5, 8, 11, 14, 17, 20]
    alphas: {mean_shift: [0.2, 0.6, 1.0], probe: [10, 30, 60], sae: [10, 30, 60]}
##    sae: {path: my_saelens_folders}

datasets:
  where: &where
    {source: spatial_scenes, size: 120, metric: choice, concept: spatial_relationship,
     instruction: Answer in one word., max_new_tokens: 8}
  how_many: &how_many
    {source: counting_scenes, size: 120, metric: number, concept: counting,
     instruction: Answer with a number., max_new_tokens: 8}
  # Other scenes, asked in another way, stand in for the paper's other datasets.
  where_lettered: {<<: *where, seed: 1, size: 160, list_choices: true, instruction: Answer with the letter.}
  how_many_freely: {<<: *how_many, seed: 1, size: 160, instruction: "", max_new_tokens: 16}

studies:
  main:
    datasets: &in_distribution [where, how_many]
    methods:
      - probe
      - mean_shift
      - prompt
##      - sae
    instructions: 16

  heat_map:
    datasets: where
    targets: both
    search: full

  cross_task:
    datasets: *in_distribution
    concepts: &concepts [spatial_relationship, counting, attribute, entity]
    targets: both

  transfer:
    kind: transfer
    from: main
    datasets: &out_of_distribution [where_lettered, how_many_freely]

  lora:
    kind: lora
    datasets: *in_distribution
    layers: 5..20
    ranks: [1, 4]
    alphas: 8
    rates: 1e-4

  lora_transfer:
    kind: transfer
    from: lora
    datasets: *out_of_distribution

  knockout:
    kind: knockout
    datasets: where

  colour:
    kind: colour
    layers: 8
    alphas: [0.25, 0.5, 0.75, 1.0, 1.5]
    trials:
      - {picture: "#FFB400", concept: red, words: [yellow, orange, red]}
      - {picture: "#00A000", concept: blue, words: [green, teal, blue]}

  projections:
    kind: projection
    concepts: [counting, spatial_relationship]

##  sae_features:
##    kind: features
##    concepts: *concepts

  control:
    datasets: *in_distribution
    methods: random
    targets: both
    seeds: 3
