from types import SimpleNamespace

import chip
import torch


class Args(SimpleNamespace):
    @property
    def specs(self):
        return [SimpleNamespace(name=name, value=value) for name, value in vars(self).items()]

    def clone(self):
        return Args(**{name: tensor.clone() for name, tensor in vars(self).items()})


class SceneTestCase:
    def test_run(self):
        for case in self.CASES:
            args = self.generate_args(case["params"])
            golden = args.clone()
            self.compute_golden(golden, case["params"])
            config = self._build_config({})
            program = [self.CALLABLE["orchestration"]["source"], self.CALLABLE["incores"]]
            dump = [config.enable_dump_args, config.enable_dep_gen, config.output_prefix]
            chip.run(*program, *vars(args).values(), *dump)
            self.after_run(args, is_dumped=bool(config.enable_dump_args))
            self.compare_outputs(args, golden)

    def after_run(self, args, is_dumped):
        pass

    def compare_outputs(self, args, golden):
        assert torch.allclose(args.out, golden.out), "not the golden"

    def _build_config(self, _):
        return SimpleNamespace(enable_dump_args=0, enable_dep_gen=False, output_prefix="")
