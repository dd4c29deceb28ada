# Each way to install, into an environment that has only the declared dependencies, and then a
# conversion outside the checkout.
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python -m build --outdir "$scratch/dist" . >/dev/null # The wheel is built from the sdist.
python -m venv "$scratch/env"
cd "$scratch"
for package in dist/*.whl "git+file://$checkout"; do
  env/bin/pip uninstall -qy binweights 2>/dev/null
  env/bin/pip install -q "$package"
  env/bin/binweights convert "$checkout/examples/shapes.h5" model.bin
  env/bin/binweights verify model.bin --against "$checkout/examples/shapes.h5"
  g++ -std=c++17 -I "$(env/bin/binweights --include-dir)" "$checkout/examples/read_weights.cpp" -o list
  ./list model.bin | grep conv1/kernel
done
