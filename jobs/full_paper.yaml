# Every experiment of Gan et al. (arXiv 2505.14071). It needs GPUs of 80 GB, HF_TOKEN and OPENAI_API_KEY.
# `orchestrator plan full_paper` gives the cost and names any missing access. docs/paper.md lists where we differ.
name: full_paper
device: cuda
parse: strict
test: bootstrap  # as the paper's stars seem to be. The report also marks what survives the exact test and Holm.
judge: {model: gpt-6.1-sol}  # The paper's o3-mini has been shut down.

models: [paligemma2-3b, paligemma2-10b, idefics3-8b]

datasets:
  [cv_relation, cv_count, cv_depth, cv_distance,
   whatsup_a, whatsup_b, blink_localization, clevr, super_clevr,
   vqav2, coco_captions, docvqa_layout, docvqa_number, chartqa, vtabfact]

studies:
  main:  # Table 1
    datasets: &in_distribution [cv_relation, cv_count]
    methods: [sae, probe, mean_shift, prompt]

  heat_map:  # Figure 4b needs every cell's score, not only the winner's.
    models: paligemma2-3b
    datasets: cv_relation
    search: full

  cross_task:  # Figure 5
    models: paligemma2-3b
    datasets: [cv_relation, cv_count, cv_depth, cv_distance]
    concepts: &concepts [spatial_relationship, counting, attribute, entity]

  transfer:  # Table 2
    kind: transfer
    from: main
    datasets: &out_of_distribution [whatsup_a, whatsup_b, blink_localization, clevr, super_clevr]

  real_world:  # Table 5
    kind: transfer
    from: main
    datasets: [vqav2, coco_captions, docvqa_layout, docvqa_number, chartqa, vtabfact]

  lora:  # Table 3, above
    kind: lora
    datasets: *in_distribution

  lora_transfer:  # Table 3, below
    kind: transfer
    from: lora
    datasets: *out_of_distribution

  knockout:  # Figure 4a
    kind: knockout
    models: paligemma2-3b
    datasets: cv_relation

  colour:  # Figures 2 and 9
    kind: colour
    models: paligemma2-10b
    method: sae
    layers: 17..20
    alphas: [12.5, 25, 37.5, 50, 62.5, 75, 87.5, 100, 125, 150, 175, 200]
    question: What color is this image?
    trials:
      - {picture: "#FFB400", concept: red, words: [yellow, orange, red]}
      - {picture: "#00A000", concept: blue, words: [green, teal, blue]}
      - {picture: "#8000A0", concept: red, words: [purple, pink, red]}
      - {picture: "#E00000", concept: blue, words: [red, purple, blue]}
      - {picture: "#FFE000", concept: red, words: [yellow, orange, red]}

  projections:  # Figure 3
    kind: projection
    models: [paligemma2-3b, idefics3-8b]
    concepts: [counting, spatial_relationship]

  sae_features:  # Figure 6
    kind: features
    concepts: *concepts

  control:  # Not in the paper: what the same search finds in random vectors of the same lengths.
    datasets: *in_distribution
    methods: random
    like: [mean_shift, probe]
    seeds: 3

  control_transfer:
    kind: transfer
    from: control
    datasets: *out_of_distribution
