- topology: plain
  cluster_default: true
  flat: true
- topology: blocks
  block:
    block_sizes: [4, 8]
    blocks:
      - {block: odd, nodes: "b[1,3,5,7]"}
      - {block: even, nodes: "b[2,4,6,8]"}
- topology: cube
  torus3d:
    toruses:
      - name: pod
        dims: {x: 4, y: 2, z: 1}
        nodes: b[1-8]
        placements:
          - dims: {x: 2, y: 1, z: 1}
          - dims: {x: 2, y: 2, z: 1}
