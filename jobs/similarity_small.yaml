# The study of similarity.yaml, small enough for two CPU cores. No SAE is published for this model.
name: similarity_small

models:
  smollm:
    path: HuggingFaceTB/SmolLM2-135M-Instruct

studies:
  round_things:
    kind: similarity
    methods: [neutral, zero_shot, in_context, task_vector, diff_mean]
    selection: 40
    evaluation: 160
    shots: [4, 14]
    max_new_tokens: 5
