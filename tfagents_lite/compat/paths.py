"""Every module of TF-Agents that exists here, and what to use for those that do not."""

# A module's path, and then "source: names; source: names". A source lies in `_src`, or, after a
# slash, in `tfagents_lite.environments.tf_agents`.
MODULES = {
    "agents.tf_agent": "agents.base: TFAgent LossInfo",
    "agents.categorical_dqn.categorical_dqn_agent": "agents.categorical_dqn: CategoricalDqnAgent",
    "agents.ddpg.critic_network": "networks.critics: CriticNetwork",
    "agents.ddpg.critic_rnn_network": "networks.critics: CriticRnnNetwork",
    "agents.dqn.dqn_agent": "agents.dqn: DqnAgent DdqnAgent DqnLossInfo",
    "agents.ppo.ppo_agent": "agents.ppo: PPOAgent PPOLossInfo",
    "agents.ppo.ppo_clip_agent": "agents.ppo: PPOClipAgent",
    "agents.ppo.ppo_policy": "policies.actors: PPOPolicy",
    "agents.reinforce.reinforce_agent": "agents.reinforce: ReinforceAgent ReinforceAgentLossInfo",
    "agents.sac.sac_agent": "agents.sac: SacAgent SacLossInfo std_clip_transform",
    "agents.sac.tanh_normal_projection_network": (
        "networks.projections: TanhNormalProjectionNetwork"
    ),
    "distributions": "distributions: Categorical Deterministic Normal SquashedNormal",
    "drivers.driver": "drivers: Driver",
    "drivers.dynamic_episode_driver": "drivers: DynamicEpisodeDriver",
    "drivers.dynamic_step_driver": "drivers: DynamicStepDriver",
    "drivers.py_driver": "drivers: PyDriver",
    "drivers.tf_driver": "drivers: TFDriver",
    "environments.atari_preprocessing": "environments.atari: AtariPreprocessing",
    "environments.atari_wrappers": "environments.atari: AtariTimeLimit FrameStack4",
    "environments.batched_py_environment": "environments.batched: BatchedPyEnvironment",
    "environments.examples.masked_cartpole": "environments.masked_cartpole: MaskedCartPoleEnv",
    "environments.gym_wrapper": "environments.gym_wrapper: GymWrapper spec_from_gym_space",
    "environments.parallel_py_environment": "environments.parallel: ParallelPyEnvironment",
    "environments.py_environment": "/py_environment: PyEnvironment",
    "environments.suite_atari": (
        "environments.atari: DEFAULT_ATARI_GYM_WRAPPERS DEFAULT_ATARI_GYM_WRAPPERS_WITH_STACKING "
        "load"
    ),
    "environments.suite_dm_control": "environments.suite_dm_control: load",
    "environments.suite_gym": "environments.suite_gym: load wrap_env",
    "environments.suite_mujoco": "environments.suite_mujoco: load is_available",
    "environments.suite_pybullet": "environments.suite_pybullet: load",
    "environments.tf_environment": "environments.tf_environments: TFEnvironment",
    "environments.tf_py_environment": "environments.tf_environments: TFPyEnvironment",
    "environments.utils": "environments.validation: validate_py_environment",
    "environments.wrappers": (
        "environments.wrappers: PyEnvironmentBaseWrapper TimeLimit RunStats;"
        "environments.action_wrappers: ActionClipWrapper ActionDiscretizeWrapper "
        "ActionOffsetWrapper ActionRepeat OneHotActionWrapper;"
        "environments.observation_wrappers: FlattenObservationsWrapper HistoryWrapper "
        "ObservationFilterWrapper"
    ),
    "eval.metric_utils": "metrics.evaluation: MetricsGroup compute eager_compute log_metrics",
    "keras_layers.dynamic_unroll_layer": "networks.recurrent: DynamicUnroll",
    "keras_layers.rnn_wrapper": "networks.recurrent: RNNWrapper",
    "metrics.py_metric": "metrics.py_metrics: PyMetric PyStepMetric",
    "metrics.py_metrics": (
        "metrics.py_metrics: AverageEpisodeLengthMetric AverageReturnMetric EnvironmentSteps "
        "NumberOfEpisodes StreamingMetric"
    ),
    "metrics.tf_metric": "metrics.tf_metrics: TFStepMetric",
    "metrics.tf_metrics": (
        "metrics.tf_metrics: AverageEpisodeLengthMetric AverageReturnMetric ChosenActionHistogram "
        "EnvironmentSteps MaxReturnMetric MinReturnMetric NumberOfEpisodes TFDeque"
    ),
    "networks.actor_distribution_network": "networks.actors: ActorDistributionNetwork",
    "networks.actor_distribution_rnn_network": "networks.actors: ActorDistributionRnnNetwork",
    "networks.categorical_projection_network": "networks.projections: CategoricalProjectionNetwork",
    "networks.categorical_q_network": "networks.q_networks: CategoricalQNetwork",
    "networks.encoding_network": "networks.encoding: EncodingNetwork",
    "networks.lstm_encoding_network": "networks.recurrent: LSTMEncodingNetwork",
    "networks.nest_map": "networks.sequential: NestFlatten NestMap",
    "networks.network": "networks.network: Network DistributionNetwork",
    "networks.normal_projection_network": (
        "networks.projections: NormalProjectionNetwork tanh_squash_to_spec"
    ),
    "networks.q_network": "networks.q_networks: QNetwork",
    "networks.q_rnn_network": "networks.q_networks: QRnnNetwork",
    "networks.sequential": "networks.sequential: Sequential",
    "networks.utils": "networks.encoding: BatchSquash mlp_layers",
    "networks.value_network": "networks.critics: ValueNetwork",
    "networks.value_rnn_network": "networks.critics: ValueRnnNetwork",
    "policies.actor_policy": "policies.actors: ActorPolicy",
    "policies.boltzmann_policy": "policies.exploration: BoltzmannPolicy",
    "policies.categorical_q_policy": "policies.q_policies: CategoricalQPolicy",
    "policies.epsilon_greedy_policy": "policies.exploration: EpsilonGreedyPolicy",
    "policies.greedy_policy": "policies.exploration: GreedyPolicy",
    "policies.policy_loader": "policies.saving: load",
    "policies.policy_saver": "policies.saving: PolicySaver",
    "policies.py_policy": "policies.py_policies: PyPolicy",
    "policies.py_tf_eager_policy": (
        "policies.py_policies: PyTFEagerPolicy; policies.saving: SavedModelPyTFEagerPolicy"
    ),
    "policies.q_policy": "policies.q_policies: QPolicy",
    "policies.random_py_policy": "policies.py_policies: RandomPyPolicy",
    "policies.random_tf_policy": "policies.exploration: RandomTFPolicy",
    "policies.scripted_py_policy": "policies.py_policies: ScriptedPyPolicy",
    "policies.tf_policy": "policies.base: TFPolicy",
    "replay_buffers.py_uniform_replay_buffer": "replay.uniform: PyUniformReplayBuffer",
    "replay_buffers.reverb_replay_buffer": "replay.reverb_buffer: ReverbReplayBuffer DEFAULT_TABLE",
    "replay_buffers.reverb_utils": (
        "replay.reverb_observers: ReverbAddEpisodeObserver ReverbAddTrajectoryObserver "
        "ReverbTrajectorySequenceObserver"
    ),
    "replay_buffers.tf_uniform_replay_buffer": "replay.uniform: TFUniformReplayBuffer BufferInfo",
    "reverb": "replay.reverb: Client SampleInfo Server Table",
    "reverb.rate_limiters": "replay.reverb: MinSize",
    "reverb.selectors": "replay.selectors: Fifo Lifo MaxHeap MinHeap Prioritized Uniform",
    "specs.array_spec": (
        "/array_spec: ArraySpec BoundedArraySpec add_outer_dims_nest check_arrays_nest is_bounded "
        "is_continuous is_discrete sample_bounded_spec sample_spec_nest"
    ),
    "specs.tensor_spec": (
        "/array_spec: is_bounded is_continuous is_discrete;"
        "tensor_specs: BoundedTensorSpec TensorSpec add_outer_dim add_outer_dims_nest from_spec "
        "remove_outer_dims_nest sample_bounded_spec sample_spec_nest to_array_spec "
        "to_nest_array_spec zero_spec_nest"
    ),
    "system.system_multiprocessing": (
        "environments.parallel: enable_interactive_mode handle_main handle_test_main"
    ),
    "train.utils.spec_utils": "train_utils: get_tensor_specs",
    "train.utils.train_utils": "train_utils: create_train_step",
    "trajectories.policy_step": (
        "trajectories: PolicyInfo PolicyStep get_log_probability set_log_probability"
    ),
    "trajectories.time_step": (
        "/time_step: StepType TimeStep restart termination time_step_spec transition truncation"
    ),
    "trajectories.trajectory": (
        "trajectories: Trajectory Transition boundary first from_episode from_transition last mid "
        "single_step; transitions: experience_to_transitions to_n_step_transition to_transition "
        "to_transition_spec"
    ),
    "typing.types": (
        "annotations: Array ArraySpec Bool BoundedTensorSpec Distribution Float "
        "FloatOrReturningFloat GymEnv GymEnvWrapper Int LossFn Nested NestedArray NestedArraySpec "
        "NestedBoundedTensorSpec NestedDistribution NestedLayer NestedNetwork NestedSpec "
        "NestedSpecTensorOrArray NestedTensor NestedTensorOrArray NestedTensorSpec NestedVariable "
        "Network Observer Optimizer PolicyStep PyEnv PyEnvWrapper Seed Shape ShapeSequence Spec "
        "SpecTensorOrArray Splitter Tensor TensorOrArray TensorSpec TimeStep Trajectory"
    ),
    "utils.batched_observer_unbatching": "replay.reverb_observers: BatchedObserverUnbatching",
    "utils.common": (
        "common: Periodically aggregate_losses clip_to_spec create_variable "
        "element_wise_huber_loss element_wise_squared_loss entropy function index_with_actions "
        "log_probability scale_to_spec soft_variables_update spec_means_and_magnitudes;"
        "checkpointer: Checkpointer"
    ),
    "utils.nest_utils": (
        "nest_utils: assert_same_structure batch_nested_array batch_nested_tensors "
        "flatten_multi_batched_nested_tensors get_outer_array_shape get_outer_rank get_outer_shape "
        "is_batched_nested_tensors stack_nested_arrays stack_nested_tensors unbatch_nested_array "
        "unbatch_nested_tensors unbatch_nested_tensors_to_arrays unstack_nested_arrays "
        "unstack_nested_tensors where"
    ),
    "utils.tensor_normalizer": "agents.normalizer: StreamingTensorNormalizer",
}

# Modules that also offer all the names of these others. Of equal names, the later one counts.
ALSO_EXPORTS = {
    "agents": (
        "agents.tf_agent agents.categorical_dqn.categorical_dqn_agent agents.dqn.dqn_agent "
        "agents.ppo.ppo_agent agents.ppo.ppo_clip_agent agents.reinforce.reinforce_agent "
        "agents.sac.sac_agent"
    ),
    "environments": (
        "environments.batched_py_environment environments.gym_wrapper "
        "environments.parallel_py_environment environments.py_environment "
        "environments.tf_environment environments.tf_py_environment environments.utils "
        "environments.wrappers"
    ),
    "keras_layers": "keras_layers.dynamic_unroll_layer keras_layers.rnn_wrapper",
    "networks": "networks.nest_map networks.network networks.sequential",
    "policies": (
        "policies.actor_policy policies.epsilon_greedy_policy policies.greedy_policy "
        "policies.policy_saver policies.py_tf_eager_policy policies.tf_policy"
    ),
    "replay_buffers": (
        "replay_buffers.reverb_replay_buffer replay_buffers.reverb_utils "
        "replay_buffers.tf_uniform_replay_buffer"
    ),
    "specs": "specs.array_spec specs.tensor_spec",
    "system.multiprocessing": "system.system_multiprocessing",
    "trajectories": "trajectories.policy_step trajectories.time_step trajectories.trajectory",
    # The short names, for environments.
    "array_spec": "specs.array_spec",
    "py_environment": "environments.py_environment",
    "time_step": "trajectories.time_step",
    "utils": "environments.utils",
    "wrappers": "environments.wrappers",
}

# Advice for a missing path or name, by the first key that it contains without underscores.
INSTEAD = {
    "bandit": "Use tfl.LinearBandit, which also takes per-arm features.",
    "train.": "Actor and Learner are left out. Use tfl.train, or a driver and agent.train.",
    "ddpg": "Use tfl.TD3, or SacAgent.",
    "td3": "Use tfl.TD3, or SacAgent.",
    "behavioralcloning": "Use tfl.BC with tfl.train_offline.",
    "cql": "Use tfl.IQL with tfl.train_offline.",
    "klpenalty": "Use PPOAgent, which has the KL penalty.",
    "ppoactornetwork": "Use networks.actor_distribution_network.",
    "suite": "Make the task as a Gymnasium environment, and pass it to suite_gym.wrap_env.",
    "episodicreplay": "Use ReverbAddEpisodeObserver, or tfl.ReplayBuffer.",
    "pyhashed": "Use tfl.ReplayBuffer, which stores each frame of a stack once.",
    "pytfpolicy": "It is for TensorFlow 1. Use policies.py_tf_eager_policy.",
    "tfpymetric": "Use metrics.tf_metrics, or run the driver outside of tf.function.",
    "testutils": "Use pytest, or tf.test.TestCase.",
    "ratelimiters.": "In one process nothing can wait, so use MinSize.",
    "distributions.": "Use Categorical, Normal or SquashedNormal of compat.distributions.",
}
