# Run by hand: the first takes minutes, and the second measures time.
foreach name : ['all_floats', 'json_speed']
  executable(name, name + '.c', dependencies: [proto_dep, check_dep])
endforeach
