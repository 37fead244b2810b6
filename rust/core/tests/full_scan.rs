//! Rankings, vector kernels and parked asks decide as a full scan does.

use moorage_core::app::AppSpec;
use moorage_core::arena::{Id, PluginId, ProfileId};
use moorage_core::ask::{AskOptions, Size};
use moorage_core::config::{Config, NodeOrder, PartitionConfig, QueueConfig, QueueSettings, Switches};
use moorage_core::devices::{DeviceSpec, Gpu, WHOLE};
use moorage_core::engine::{AskSpec, Destination, NodeSpec, NodeUpdate, Options};
use moorage_core::host::{Hooks, NoHooks, Normalization, Pipeline, Plugin};
use moorage_core::kernels::{Dimension, Fgd, Kernel, Strategy as Scoring, Typical};
use moorage_core::output::{Decision, Output, Termination};
use moorage_core::resources::{Amounts, ResourceId, ResourceNames};
use moorage_core::{Engine, Name};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NODE_NAMES: usize = 150;

#[derive(Clone, Copy, Debug)]
struct Shape {
    cpu: i64,
    memory: i64,
    gpu_share: i64,
}

#[derive(Clone, Debug)]
enum Step {
    SetNodes { first: usize, count: usize, shape: Shape },
    Drain(usize, bool),
    RemoveNode(usize),
    Ask { count: usize, shape: Shape, priority: i32 },
    Release(usize),
    Schedule,
}

fn shape(scale: i64) -> impl Strategy<Value = Shape> {
    // The largest memory is past what a float holds exactly.
    let memory = prop::sample::select(vec![0, 1, 3 << 28, 1 << 30, (1 << 30) + 1, 1 << 57]);
    (0..8_i64, memory, 0..5_i64).prop_map(move |(cpu, memory, quarters)| Shape {
        cpu: cpu * 333 * scale,
        memory: memory * scale,
        gpu_share: quarters * WHOLE / 4 * scale,
    })
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => (0..NODE_NAMES, 1..70_usize, shape(4)).prop_map(|(first, count, shape)| Step::SetNodes { first, count, shape }),
        1 => (0..NODE_NAMES, any::<bool>()).prop_map(|(node, drained)| Step::Drain(node, drained)),
        1 => (0..NODE_NAMES).prop_map(Step::RemoveNode),
        5 => (1..40_usize, shape(1), 0..3).prop_map(|(count, shape, priority)| Step::Ask { count, shape, priority }),
        4 => (0..400_usize).prop_map(Step::Release),
        4 => Just(Step::Schedule),
    ]
}

fn kernels() -> Vec<Kernel> {
    let names = ResourceNames::default();
    let over = |weights: &[(ResourceId, i64)]| {
        weights.iter().map(|&(it, weight)| Dimension::new(&names, it, weight)).collect()
    };
    let (two, three) =
        ([(ResourceId::CPU, 1), (ResourceId::MEMORY, 2)], [(ResourceId::CPU, 1), (ResourceId::DEVICE, 3)]);
    let typical = |share| Typical { cpu: 500, gpu: Gpu { count: 1, share, ..Gpu::default() }, count: 2 };
    vec![
        Kernel::Allocated { dimensions: over(&two), strategy: Scoring::Least },
        Kernel::Allocated { dimensions: over(&three), strategy: Scoring::Most },
        Kernel::Allocated { dimensions: over(&two), strategy: Scoring::Shape(vec![(10, 0), (90, 100)]) },
        Kernel::Balanced { dimensions: over(&two), improvement: true },
        Kernel::Balanced { dimensions: over(&three), improvement: false },
        Kernel::BestFit,
        Kernel::Fgd(Fgd::new(vec![typical(500), typical(WHOLE)])),
    ]
}

fn plugins() -> impl Strategy<Value = Vec<Plugin>> {
    let normalization = prop::sample::select(vec![
        Normalization::AsTheyAre,
        Normalization::AsTheyAre,
        Normalization::Max,
        Normalization::Reverse,
    ]);
    let plugin = (prop::sample::select(kernels()), prop::sample::select(vec![1.0, 0.3, 1e6]), normalization).prop_map(
        |(kernel, weight, normalization)| Plugin {
            name: "kernel".into(),
            weight,
            is_static: false,
            kernel: Some(kernel),
            hooks: Hooks::default(),
            normalization,
        },
    );
    prop::collection::vec(plugin, 0..3)
}

fn engine(plugins: &[Plugin], full_scan: bool, cache_cells: usize) -> Engine {
    let queue = |path: &str, children: Vec<_>| QueueConfig {
        path: path.into(),
        leaf: children.is_empty(),
        settings: QueueSettings::default(),
        limits: Vec::new(),
        children,
    };
    let root = queue("root", vec![queue("root.leaf", Vec::new())]);
    let partition = PartitionConfig { name: "default".into(), root, node_order: NodeOrder::default(), preempt: false };
    let mut pipeline = Pipeline { plugins: plugins.to_vec(), ..Pipeline::default() };
    pipeline.profiles[0].plugins = (0..plugins.len()).map(PluginId::new).collect();
    let mut engine = Engine::new(Options { full_scan, events: false, cache_cells: Some(cache_cells) });
    engine.configure(Config { partitions: vec![partition], switches: Switches::default() }, Some(pipeline)).unwrap();
    let destination = Destination { partition: "default".into(), leaf: "root.leaf".into(), create: None };
    engine.add_app(AppSpec { name: "app".into(), ..AppSpec::default() }, Ok(destination));
    engine
}

fn amounts(shape: Shape) -> Amounts {
    [(ResourceId::CPU, shape.cpu), (ResourceId::MEMORY, shape.memory)].into_iter().collect()
}

fn set_node(engine: &mut Engine, name: Name, shape: Shape) {
    let device = DeviceSpec { model: "any".into(), memory: 0, slots: None, healthy: true };
    let allocatable =
        NodeUpdate { capacity: Some(amounts(shape)), devices: Some(vec![device; (shape.gpu_share / WHOLE) as usize]) };
    if engine.update_node(&name, allocatable.clone()).is_err() {
        engine.add_nodes(vec![NodeSpec { name, partition: "default".into(), allocatable }]).unwrap();
    }
}

fn ask(engine: &mut Engine, key: usize, shape: Shape, priority: i32) {
    let gpu = Gpu { count: u16::from(shape.gpu_share > 0), share: shape.gpu_share, ..Gpu::default() };
    let demand = engine.demand(Size { resources: amounts(shape), gpu, ..Size::default() });
    let (key, options) = (key.to_string().into(), AskOptions { priority, ..AskOptions::default() });
    let spec = AskSpec { app: "app".into(), demand, options, profile: ProfileId::new(0), created: None, running: None };
    engine.submit(key, &spec).unwrap();
}

fn play(mut engine: Engine, steps: &[Step]) -> Vec<Decision> {
    let (mut keys, node) = (0.., |number: usize| Name::from(format!("n{}", number % NODE_NAMES)));
    for step in steps.iter().chain([&Step::Schedule]) {
        match *step {
            Step::SetNodes { first, count, shape } => {
                (first..first + count).for_each(|it| set_node(&mut engine, node(it), shape))
            }
            Step::Drain(number, drained) => drop(engine.set_drained(&node(number), drained)),
            Step::RemoveNode(number) => drop(engine.remove_node(&node(number))),
            Step::Ask { count, shape, priority } => {
                keys.by_ref().take(count).for_each(|key| ask(&mut engine, key, shape, priority))
            }
            Step::Release(key) => drop(engine.release(&key.to_string(), None, Termination::StoppedByRm)),
            Step::Schedule => engine.schedule(&mut NoHooks).unwrap(),
        }
        engine.audit().unwrap();
    }
    let decision = |output| if let Output::Decision(decision) = output { Some(decision) } else { None };
    engine.take_output().into_iter().filter_map(decision).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn cached_decisions_equal_a_full_scan(
        plugins in plugins(),
        steps in prop::collection::vec(step(), 1..60),
        cache_cells in prop::sample::select(vec![0, 1000, 1_000_000]),
    ) {
        prop_assert_eq!(play(engine(&plugins, false, cache_cells), &steps), play(engine(&plugins, true, 0), &steps));
    }
}
